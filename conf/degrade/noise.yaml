# White noise, or that of degrade.folder, at degrade.snr.
name: noise
