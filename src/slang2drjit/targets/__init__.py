"""Write code for each kind of device."""
