- name: Restart the sweeper
  ansible.builtin.systemd:
    name: gpucheck-sweeper
    state: restarted
    daemon_reload: true
  when: gpucheck_sweeper

- name: Reload the sweeper
  ansible.builtin.systemd:
    name: gpucheck-sweeper
    state: reloaded
  when: gpucheck_sweeper
