# wav.scp, utt2spk and, optionally, segments.
name: kaldi
