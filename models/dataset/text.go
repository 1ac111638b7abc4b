package dataset

import (
	"errors"
	"fmt"
	"slices"
)

// encodeText adds the rows of a plain text, all of whose tokens are targets.
func (e *encoder) encodeText(column string, value any, out *encoded) error {
	text, ok := asText(value)
	if !ok {
		return notText(column)
	}
	if e.options.TrainOnResponses {
		return errors.New("--train-on responses cannot tell a response from its prompt in plain text; " +
			`give the rows as "messages" or as "prompt" and "completion", or leave the flag out to train on all of the text`)
	}
	noteSuspectText(text, text, out)
	ids, err := e.tok.Encode(text)
	if err != nil {
		return err
	}
	ids = ids[len(e.prefix) : len(ids)-len(e.suffix)]
	row, err := e.addSpecialTokens(Row{ids, slices.Repeat([]bool{true}, len(ids))}, textRow, out)
	if err != nil {
		return err
	}
	e.addRows([]Row{row}, true, out)
	return nil
}

func notText(column string) error {
	return fmt.Errorf("%.60q holds a list or an object, not text; for chats, use --messages-field, "+
		`and save a table with an object for each row (in pandas, orient="records")`, column)
}

// addSpecialTokens puts BOS before the tokens of a text or a pair and EOS after
// them, unless the text has its own, as a chat that was rendered beforehand does.
func (e *encoder) addSpecialTokens(body Row, k kind, out *encoded) (Row, error) {
	if e.eos < 0 {
		return Row{}, errors.New("the tokenizer has no token to end a row with; set eos_token in tokenizer_config.json")
	}
	before, after := e.prefix, e.closing()
	if len(before) > 0 && hasPrefix(body.IDs, before) {
		before = nil
		out.change("a text that starts with BOS no longer gets a second one")
	}
	if e.ended(body.IDs, k) {
		after = nil
		if len(e.suffix) > 0 || body.IDs[len(body.IDs)-1] != e.eos {
			out.change("a text that ends with EOS or with a chat's end of turn no longer gets another EOS")
		}
	}
	all := []bool{k == textRow || e.options.TrainOnAll}
	row := Row{
		IDs:     slices.Concat(before, body.IDs, after),
		Targets: slices.Concat(slices.Repeat(all, len(before)), body.Targets, slices.Repeat(all, len(after))),
	}
	row.Targets[len(row.Targets)-1] = true
	return row, nil
}

// closing returns the tokens that end a text or a pair. The last is EOS.
func (e *encoder) closing() []int32 {
	if n := len(e.suffix); n > 0 && e.suffix[n-1] == e.eos {
		return e.suffix
	}
	return append(slices.Clip(e.suffix), e.eos)
}

// ended reports whether the last token, white space apart, is one at which generation
// stops. After a pair that is EOS alone, since [plainTemplate] replaces the chat template.
func (e *encoder) ended(ids []int32, k kind) bool {
	for _, id := range slices.Backward(ids) {
		switch {
		case id == e.eos:
			return true
		case k == textRow && e.tok.Special(id):
			endOfTurn, err := e.endOfTurn()
			return err == nil && id == endOfTurn
		case !isBlank(e.tok.Decode([]int32{id})):
			return false
		}
	}
	return false
}

func hasPrefix(ids, prefix []int32) bool {
	return len(ids) >= len(prefix) && slices.Equal(ids[:len(prefix)], prefix)
}
