STOP_WORDS = {"the", "a"}
