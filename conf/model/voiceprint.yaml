# A supervector and a codebook of 64 for each speaker.
name: voiceprint
