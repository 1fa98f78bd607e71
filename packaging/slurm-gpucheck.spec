# The files are staged by build.sh. The wheels bring their own libraries, so rpm must leave them as they are.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: slurm-gpucheck
Version: @VERSION@
Release: 1
Summary: Health gate for Slurm GPU clusters
License: Apache-2.0
AutoReqProv: no
Requires: python(abi) = @PYTHON@
Requires: libstdc++

%description
Hooks check GPUs, NICs and the host around every job, and drain a faulty node
with a reason. A sweeper tests drained nodes, and resumes those that pass.

%install
cp -a %{staged}/opt %{staged}/usr %{buildroot}/

%post -f %{_sourcedir}/after-install.sh

%preun -f %{_sourcedir}/before-removal.sh

%files
/opt/gpucheck
/usr/share/doc/slurm-gpucheck
