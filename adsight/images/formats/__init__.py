"""Reads a file's stored pixels: all of them, or none.

Pillow's codecs do the decoding. The containers of JPEG, PNG and GIF are walked here, because Pillow's own readers fail
on metadata that browsers ignore, fill in missing pixels without a word, and obey globals that any library may set.
"""
