# Pre-tokenizers: how a byte-level BPE vocabulary cuts text into words before it merges them.
#
# names        the values of tokenizer.ggml.pre, as llama.cpp's converter writes them
# patterns     in PCRE2's syntax. Each cuts the pieces that the one before left. A list stands for
#              its items as alternatives.
# whole_words  a word that is a token is taken as it is, whatever the merges would make of it
# add_bos      a text begins with BOS, unless the file says otherwise
# nfc          those of the names whose makers put a text in Unicode's NFC first, unless the file says otherwise
#
# The patterns are those that the vocabularies' makers trained them with.

- names: [gpt-2, a.x-4.0, exaone4, gigachat, granite-docling, jais, mellum, mpt, olmo, phi-2, trillion]
  patterns:
    - &gpt2
      - "'s|'t|'re|'ve|'m|'ll|'d"
      - ' ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+'
      - &spaces '\s+(?!\S)|\s+'
  nfc: [mpt, olmo]

- names: [refact, codeshell, command-r, exaone, mellum2, minerva-7b, smollm, starcoder]
  patterns: ['\p{N}', *gpt2]
  nfc: [command-r]

- names: [falcon]
  patterns: ['[\p{P}$+<=>^~|`]+', *gpt2, '[0-9]{3}']

- names: [default]
  patterns: ['[\p{P}$+<=>^~|]+', *gpt2, '\p{N}+', '[0-9]{3}']

- names: [qwen2, deepseek-r1-qwen, domyn-edge, f2llmv2, grok-2, hunyuan, kormo, megrez, solar-open,
          stablelm2]
  patterns:
    - - &contractions "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
      - &letters '[^\r\n\p{L}\p{N}]?\p{L}+'
      - '\p{N}'
      - &signs ' ?[^\s\p{L}\p{N}]+[\r\n]*'
      - &lines ['\s*[\r\n]+', *spaces]
  nfc: [qwen2, deepseek-r1-qwen, f2llmv2]

- names: [qwen35]
  patterns:
    - - *contractions
      - '[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*'
      - *lines
  nfc: [qwen35]

- names: [ufakzeka]
  patterns: [[*letters, '\p{N}', *signs, *lines]]

- names: [seed-coder]
  patterns: [[*contractions, *letters, '\p{N}', ' ?[^\s\p{L}\p{N}]+', *lines]]

- names: [smaug-bpe, dbrx]
  patterns: [&cl100k [*contractions, *letters, '\p{N}{1,3}', *signs, *lines]]

- names: [llama-bpe, llama3, llama-v3, falcon3, falcon-h1, jina-v5-nano, lfm2, midm-2.0]
  patterns: [*cl100k]
  whole_words: true
  add_bos: true

- names: [glm4, glm5]
  patterns: [*cl100k]
  whole_words: true

- names: [minicpm5]
  patterns: ['\p{N}{1,3}', [*contractions, *letters, '\p{N}+', *signs, *lines]]
  whole_words: true

# Marks, and letters that have no case, count as both upper and lower.
- names: [gpt-4o, kanana2, llama4, minimax-m2, talkie]
  patterns:
    - - '[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:''s|''t|''re|''ve|''m|''ll|''d)?'
      - '[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:''s|''t|''re|''ve|''m|''ll|''d)?'
      - '\p{N}{1,3}'
      - &signs_and_slashes ' ?[^\s\p{L}\p{N}]+[\r\n/]*'
      - *lines

# As gpt-4o, but Han characters make words of their own.
- names: [kimi-k2]
  patterns:
    - - '\p{sc:Han}+'
      - '[^\r\n\p{L}\p{N}]?(?:(?!\p{sc:Han})[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])*(?:(?!\p{sc:Han})[\p{Ll}\p{Lm}\p{Lo}\p{M}])+(?i:''s|''t|''re|''ve|''m|''ll|''d)?'
      - '[^\r\n\p{L}\p{N}]?(?:(?!\p{sc:Han})[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])+(?:(?!\p{sc:Han})[\p{Ll}\p{Lm}\p{Lo}\p{M}])*(?i:''s|''t|''re|''ve|''m|''ll|''d)?'
      - '\p{N}{1,3}'
      - *signs
      - *lines
  whole_words: true

- names: [tekken, pixtral]
  patterns:
    - - &cased_words
        - '[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+'
        - '[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*'
      - '\p{N}'
      - *signs_and_slashes
      - *lines
  whole_words: true
  add_bos: true

- names: [tekken-num3]
  patterns:
    - [*cased_words, '\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}', *signs_and_slashes, *lines]
  whole_words: true
  add_bos: true

- names: [superbpe]
  patterns: ['\p{N}+', '\d{1,3}(?=(?:\d{3})*(?!\d))']

- names: [bloom, gpt3-finnish, poro-chat]
  patterns: [&bloom ' ?[^(\s|.,!?…。，、।۔،)]+']

- names: [viking]
  patterns: [*bloom, '\p{N}']

- names: [deepseek-coder]
  patterns: ['[\r\n]', '\s?\p{L}+', '\s?\p{P}+', &asian '[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+', '\p{N}']

- names: [deepseek-llm]
  patterns:
    - '[\r\n]'
    - '(?xx) \s? [
        A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293}
        \x{295}-\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A}
        \x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F}\x{531}-\x{556}
        \x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA}\x{1CBD}-\x{1CBF}
        \x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D}
        \x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B}\x{1F5D}
        \x{1F5F}-\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-\x{1FC4}
        \x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4}
        \x{1FF6}-\x{1FFC}\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124}
        \x{2126}\x{2128}\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F}
        \x{2145}-\x{2149}\x{214E}\x{2183}\x{2184}\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4}
        \x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-\x{A66D}\x{A680}-\x{A69B}\x{A722}-\x{A76F}
        \x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06}\x{FB13}-\x{FB17}
        \x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-\x{1044F}\x{104B0}-\x{104D3}
        \x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-\x{118DF}
        \x{1E900}-\x{1E943}
      ]+'    # the letters that have a case
    - '\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+'
    - '(?<!\s)\s++\z'
    - *asian
    - '\p{N}+'

- names: [deepseek-v3, hunyuan-dense, hy_v4, joyai-llm]
  patterns:
    - '\p{N}{1,3}'
    - '[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+'
    - ['[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*', *lines]
