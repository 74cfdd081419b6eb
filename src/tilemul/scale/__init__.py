"""Work that outgrows a device, the host's memory or a machine."""
