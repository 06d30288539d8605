name: mfcc_minus_lpc
