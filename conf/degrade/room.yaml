# Reverberation that lasts degrade.rt60.
name: room
