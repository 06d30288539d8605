"""Names, a front end and models, and the decisions made with them."""
