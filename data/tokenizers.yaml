# The values of tokenizer.ggml.model, and how each turns text into tokens.
#
# byte_level  BPE on bytes, within the words of a pre-tokenizer, by a list of merges
# scored      SentencePiece's BPE on characters, by the tokens' scores
# listed      the same, by a list of merges. Its text always begins with BOS
gpt2: byte_level
llama: scored
gemma4: listed
