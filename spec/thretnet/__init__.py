"""ThRetNet v1.3: retention over four memory banks, in two phases and three regions."""
