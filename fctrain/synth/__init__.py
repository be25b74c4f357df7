"""Generates training conversations for a set of tools, from a phrasebook of templates or with a teacher model.

`generator.py` fills in a phrasebook, and `teacher.py` asks a model. `attempts.py` runs either one many times, and keeps
the conversations that pass validation. `fctrain.synthesize` is the entry point.
"""
