"""Commands with which a person answers reviews, lifts holds and corrects entities."""
