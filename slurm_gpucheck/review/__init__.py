"""The admin's view: what is out of service, why, and what to do next."""
