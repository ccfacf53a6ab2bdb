"""Times for a text that is already written: the recording is transcribed, and the two texts are paired."""
