"""The gated delta rule in the libraries' convention, on Prizma-Seq's native scan."""
