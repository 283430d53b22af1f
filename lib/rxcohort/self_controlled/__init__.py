"""A self-controlled case series of a study's drugs and outcomes, on either executor."""
