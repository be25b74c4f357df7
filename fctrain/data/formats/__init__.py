"""One reader for each format of training data, such as OpenAI's, ShareGPT or xLAM. `recognise.py` picks among them."""
