package main

import (
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

const (
	vocabulary = 2048
	longestRow = 1024
	rowsName   = "rows.gz"

	endOfText = "<|endoftext|>"
	chatML    = `{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}` +
		`{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`
)

var specialTokens = []string{endOfText, "<|im_start|>", "<|im_end|>"}

type object = map[string]any

// prepare learns a tokenizer from the source under src, and writes it into dir
// with the model's config and the rows to train on.
func prepare(src, dir string) error {
	c, err := readCorpus(src)
	if err != nil {
		return err
	}
	counts, err := countWords(c.files)
	if err != nil {
		return err
	}
	tokens, merges := learnMerges(counts, vocabulary-len(specialTokens))
	if err := writeConfigs(dir, tokens, merges); err != nil {
		return err
	}
	tok, err := tokenizer.Load(os.DirFS(dir))
	if err != nil {
		return err
	}
	rows, err := c.encode(tok)
	if err != nil {
		return err
	}
	log.Printf("%d files and %d chats give %d rows of %d tokens", len(c.files), len(c.chats), len(rows), len(slices.Concat(rows...)))
	return writeRows(filepath.Join(dir, rowsName), rows)
}

func writeConfigs(dir string, tokens []string, merges [][2]string) error {
	ids, added := map[string]int{}, []object{}
	for id, token := range tokens {
		ids[token] = id
	}
	for i, token := range specialTokens {
		added = append(added, object{
			"id": len(tokens) + i, "content": token, "special": true,
			"normalized": false, "single_word": false, "lstrip": false, "rstrip": false,
		})
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}
	split := object{"type": "Split", "pattern": object{"Regex": wordPattern}, "behavior": "Isolated", "invert": false}
	files := map[string]object{
		"config.json": {
			"architectures": []string{"LlamaForCausalLM"}, "model_type": "llama", "vocab_size": len(tokens) + len(added),
			"hidden_size": 192, "intermediate_size": 512, "num_hidden_layers": 4, "tie_word_embeddings": true,
			"num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 64, "max_position_embeddings": longestRow,
			"rms_norm_eps": 1e-5, "bos_token_id": nil, "eos_token_id": len(tokens),
		},
		"tokenizer.json": {
			"version": "1.0", "added_tokens": added, "decoder": byteLevel,
			"pre_tokenizer": object{"type": "Sequence", "pretokenizers": []object{split, byteLevel}},
			"model":         object{"type": "BPE", "vocab": ids, "merges": merges},
		},
		"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": endOfText},
	}
	errs := []error{os.MkdirAll(dir, 0o750), os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(chatML), 0o600)}
	for name, content := range files {
		text, err := json.Marshal(content)
		errs = append(errs, err, os.WriteFile(filepath.Join(dir, name), append(text, '\n'), 0o600))
	}
	return errors.Join(errs...)
}

// encode returns the files, cut into rows, and the chats.
func (c *corpus) encode(tok *tokenizer.Tokenizer) ([][]int32, error) {
	var rows [][]int32
	for _, text := range c.files {
		ids, err := tok.Encode(text + endOfText)
		if err != nil {
			return nil, err
		}
		rows = slices.AppendSeq(rows, slices.Chunk(ids, longestRow))
	}
	for _, chat := range c.chats {
		turns := []tokenizer.Message{{Role: "user", Content: chat[0]}, {Role: "assistant", Content: chat[1]}}
		ids, err := tok.EncodeChat(tokenizer.Chat{Messages: turns})
		if err != nil {
			return nil, err
		}
		rows = append(rows, ids[:min(len(ids), longestRow)])
	}
	return rows, nil
}

// writeRows stores each row as its length and its ids, in 16 bits each.
func writeRows(path string, rows [][]int32) error {
	var raw []byte
	for _, row := range rows {
		for _, n := range append([]int32{int32(len(row))}, row...) {
			raw = binary.LittleEndian.AppendUint16(raw, uint16(n))
		}
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	w := gzip.NewWriter(f)
	_, err = w.Write(raw)
	return errors.Join(err, w.Close(), f.Close())
}

// readRows reads what writeRows wrote. Every token but a row's first is a target.
func readRows(path string) ([]dataset.Row, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	r, err := gzip.NewReader(f)
	if err != nil {
		return nil, err
	}
	raw, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	numbers := make([]int32, len(raw)/2)
	for i := range numbers {
		numbers[i] = int32(binary.LittleEndian.Uint16(raw[2*i:]))
	}
	targets := append([]bool{false}, slices.Repeat([]bool{true}, longestRow)...)
	var rows []dataset.Row
	for len(numbers) > 0 {
		n := int(numbers[0])
		if n < 1 || n > longestRow || n >= len(numbers) {
			return nil, errors.New(path + " is damaged; run prepare again")
		}
		rows, numbers = append(rows, dataset.Row{IDs: numbers[1 : 1+n], Targets: targets[:n]}), numbers[1+n:]
	}
	return rows, nil
}
