schema: 1
tolerance_percent: 10.0
profiles:
  any:
    1:
      memory.memory_bandwidth: {value: 3000.0, unit: GB/s}
