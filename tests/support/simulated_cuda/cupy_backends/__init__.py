"""The bindings that the product calls, simulated. Device memory is host memory, and time is made up."""
