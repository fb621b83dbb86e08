"""What the tests share: policies, a scripted session on the engine, and real sidecars."""
