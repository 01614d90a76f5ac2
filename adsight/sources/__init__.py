"""Where an ad's file lies, and how its bytes are read: on a disk, in a bucket, on the web or in a shard.

fsspec is imported only when a URL is met, so that local files start no slower for it.
"""
