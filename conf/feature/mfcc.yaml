name: mfcc
