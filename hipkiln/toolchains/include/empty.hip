// The main file of a precompiled header, and of a question to the driver.
