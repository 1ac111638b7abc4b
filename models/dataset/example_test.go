package dataset_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

func ExampleCollect() {
	tok, err := tokenizer.Load(os.DirFS("../tokenizer/testdata/llama3"))
	if err != nil {
		log.Fatal(err)
	}
	examples := []dataset.Example{{Prompt: "2+2=", Completion: "4"}}
	opts := dataset.DefaultOptions()
	opts.CacheDir = ""
	data, err := dataset.Collect(context.Background(), slices.Values(examples), tok, opts)
	if err != nil {
		log.Fatal(err)
	}
	defer data.Close()

	row, err := data.Row(0)
	fmt.Println(tok.Decode(row.IDs), row.Targets, err)
	// Output: <|begin_of_text|>2+2=4<|eot_id|> [false false false false false true true] <nil>
}
