"""PRISME v1: a Llama whose last hidden state is corrected by a sparsely edited workspace."""
