"""What the HTML report draws, as plain numbers. The templates turn them into markup, so no plotting library loads."""
