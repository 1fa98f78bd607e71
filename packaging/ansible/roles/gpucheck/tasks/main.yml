- name: Require a package
  ansible.builtin.assert:
    that: gpucheck_package is search('[.](deb|rpm|whl)$')
    fail_msg: Set gpucheck_package to a .deb, an .rpm or a wheel.
    quiet: true

- name: Make a folder for it that only root can write
  ansible.builtin.file:
    path: /var/cache/slurm-gpucheck
    state: directory
    mode: "0755"

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ gpucheck_package }}"
    dest: /var/cache/slurm-gpucheck/{{ gpucheck_package | basename }}
    mode: "0644"
  register: gpucheck_copy

- name: Install the deb
  ansible.builtin.apt:
    deb: "{{ gpucheck_copy.dest }}"
  when: gpucheck_package.endswith('.deb')

- name: Install the rpm, which is not signed
  ansible.builtin.dnf:
    name: "{{ gpucheck_copy.dest }}"
    disable_gpg_check: true
  when: gpucheck_package.endswith('.rpm')

- name: Install the wheel
  ansible.builtin.pip:
    name: "{{ gpucheck_copy.dest }}"
    virtualenv: /opt/gpucheck
    virtualenv_command: python3 -m venv
    umask: "0022"
  register: gpucheck_wheel
  when: gpucheck_package.endswith('.whl')
  notify: Restart the sweeper

- name: Write the hooks, as the deb and the rpm do by themselves
  ansible.builtin.command: /opt/gpucheck/bin/gpucheck install
  when: gpucheck_wheel is changed

- name: Install the extras
  ansible.builtin.pip:
    name: ["slurm-gpucheck[{{ gpucheck_extras | join(',') }}]"]
    executable: /opt/gpucheck/bin/pip
    umask: "0022"
  when: gpucheck_extras | length > 0

- name: Copy the config, if it is valid
  ansible.builtin.copy:
    src: "{{ gpucheck_config }}"
    dest: /etc/slurm-gpucheck/config.toml
    mode: "0644"
    validate: /opt/gpucheck/bin/gpucheck validate %s
  when: gpucheck_config | length > 0
  notify: Reload the sweeper

- name: Start the sweeper
  ansible.builtin.systemd:
    name: gpucheck-sweeper
    state: started
    enabled: true
    daemon_reload: true
  when: gpucheck_sweeper
