# Only what lies from degrade.low to degrade.high.
name: band
