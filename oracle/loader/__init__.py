"""The GPT token loader: Megatron's files, the batches that they give, and how those are judged."""
