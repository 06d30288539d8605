# sa and sx sentences enroll; the three si sentences are one trial.
name: timit
join: 3
