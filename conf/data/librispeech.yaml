# Tests come from other chapters, where a speaker has them.
name: librispeech
