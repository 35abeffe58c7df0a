"""The rules that decide which op is at fault. investigate.py applies them in order."""
