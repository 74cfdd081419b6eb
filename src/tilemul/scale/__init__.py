"""Work that outgrows a device or a machine."""
