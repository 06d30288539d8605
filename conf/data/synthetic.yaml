# Seeded source-filter voices. They need no download.
name: synthetic
speakers: 50
