"""What the black-box tests share: real servers, and a client of their API."""
