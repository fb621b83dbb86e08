"""Tool calls and transcripts, as each vendor writes them."""
