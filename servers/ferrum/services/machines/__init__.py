"""Long-lived sandboxes and VMs. The service calls the lifecycle, and that calls a driver."""
