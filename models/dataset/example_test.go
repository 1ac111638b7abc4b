package dataset_test

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ExampleOpen() {
	tok := must(tokenizer.Load(os.DirFS("../tiny")))
	o := dataset.DefaultOptions()
	o.RandomRows = 20
	data := must(dataset.Open(context.Background(), "random:8", tok, o)) // or "train.jsonl", or "ORG/NAME"
	defer data.Close()

	train, held, err := data.Split(0.1, o.Seed)
	fmt.Println(train.Len(), held.Len(), held.Stats().Tokens, err)
	// Output: 18 2 16 <nil>
}

func ExampleRead() {
	tok := must(tokenizer.Load(os.DirFS("../tiny")))
	o := dataset.DefaultOptions()
	o.CacheDir, o.PromptField, o.CompletionField = "off", "question", "answer"
	o.Notice = func(message string) { fmt.Println(message) }
	upload := strings.NewReader("question,answer\n2+2=,4\n3+3=,6\n")
	data := must(dataset.Read(context.Background(), "sums.csv", upload, tok, o))
	defer data.Close()
	// Output: 2 rows read as prompt and completion, from "question", "answer" (first: sums.csv, line 2)
}

func ExampleCollect() {
	tok := must(tokenizer.Load(os.DirFS("../tokenizer/testdata/llama3")))
	examples := func(yield func(dataset.Example, error) bool) { // such as the rows of a query
		yield(dataset.Example{Prompt: "2+2=", Completion: "4"}, nil)
	}
	o := dataset.DefaultOptions()
	o.CacheDir = "off"
	data := must(dataset.Collect(context.Background(), examples, tok, o))
	defer data.Close()

	row := must(data.Row(0))
	fmt.Println(tok.Decode(row.IDs), row.Targets)
	// Output: <|begin_of_text|>2+2=4<|eot_id|> [false false false false false true true]
}
