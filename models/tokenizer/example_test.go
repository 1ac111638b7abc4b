package tokenizer_test

import (
	"fmt"
	"log"
	"os"

	"github.com/heddle-ml/heddle/models/tokenizer"
)

func Example() {
	tok, err := tokenizer.Load(os.DirFS("testdata/llama3"))
	if err != nil {
		log.Fatal(err)
	}
	ids, err := tok.Encode("the weaver")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tok.Decode(ids))
	// Output: <|begin_of_text|>the weaver
}
