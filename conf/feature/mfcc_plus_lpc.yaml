name: mfcc_plus_lpc
