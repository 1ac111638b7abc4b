package finetune

import (
	"bytes"
	"context"
	_ "embed"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

//go:embed sample.jsonl
var sample []byte

// Sample returns the built-in data: 128 model-written chats, in each of which
// the user gives the signature of a Go function and a pirate documents it.
func Sample(ctx context.Context, tok *tokenizer.Tokenizer, o dataset.Options) (*dataset.Dataset, error) {
	return dataset.Read(ctx, "sample.jsonl", bytes.NewReader(sample), tok, o)
}
