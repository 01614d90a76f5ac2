"""Images that training makes itself: composed ads, damaged ads and images that are no ads."""
