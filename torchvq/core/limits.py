"""Input past these is refused at once. All are well above real use."""

CODEBOOK_SIZE = 65_536
FEATURE_WIDTH = 128
FILTERS = 256
FRAME_MS = 200
ITERATIONS = 10_000
SPEAKERS = 1_000_000
SWEEP_JOBS = 1_000

TEXT_BYTES = 2 << 30
# Of a recording from a pipe or file object, which is kept in the temporary folder while it is used.
UPLOAD_BYTES = 32 << 30

LOWEST_RATE = 4_000
HIGHEST_RATE = 384_000
CHANNELS = 64
TRACKS = 64
HOURS = 24
# A recording needs this much speech, after silence removal, to be used.
LEAST_SPEECH_SECONDS = 0.05
