"""The words of Statelatch as data: sessions, commands, decisions and records."""
