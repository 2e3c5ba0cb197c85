"""Tiny language models of transformers, each under the tensor parallel plan that it ships."""
