schema: 1
tolerance_percent: 10.0
profiles:
  any:
    1:
      bandwidth.device_to_host: {value: 50.0, unit: GB/s}
      bandwidth.hbm: {value: 3000.0, unit: GB/s}
      bandwidth.host_to_device: {value: 50.0, unit: GB/s}
      bandwidth.peer_copy: {value: 350.0, unit: GB/s}
      memory.memory_bandwidth: {value: 3000.0, unit: GB/s}
