package dataset

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/pyjson"
)

// ignoreLabel is the label of a token that is no target, as in transformers.
const ignoreLabel = -100

// targetColumns say which of a row's "input_ids" are targets. The masks are TRL's and verl's.
var targetColumns = []string{"labels", "completion_mask", "assistant_masks", "loss_mask"}

// hasTargetMask reports whether a row is tokenised already and says which tokens are targets.
func hasTargetMask(fields *pyjson.Object) bool {
	return len(listIn(field(fields, "input_ids"))) > 0 &&
		slices.ContainsFunc(targetColumns, func(column string) bool { return len(listIn(field(fields, column))) > 0 })
}

// encodeTokens adds the rows of a record that is tokenised already, and returns the
// optional columns that it read. It adds no BOS or EOS, and removes padding.
func (e *encoder) encodeTokens(value any, fields *pyjson.Object, out *encoded) (used []string, err error) {
	ids, err := integers("input_ids", value)
	if err != nil {
		return nil, err
	}
	targets, attended := slices.Repeat([]bool{true}, len(ids)), slices.Repeat([]bool{true}, len(ids))
	masked := false
	for _, column := range append([]string{"attention_mask"}, targetColumns...) {
		value := field(fields, column)
		if _, isClass := value.(int); pyjson.Blank(value) || isClass && column == "labels" {
			continue
		}
		marks, err := readMarks(column, value, ids)
		if err != nil {
			return nil, err
		}
		used = append(used, column)
		if column == "attention_mask" {
			attended = marks
			continue
		}
		masked = true
		for i, mark := range marks {
			targets[i] = targets[i] && mark
		}
	}
	if !masked && e.options.TrainOnResponses {
		return nil, errors.New(`--train-on responses needs "labels" or a mask such as "completion_mask" beside "input_ids"; ` +
			"leave the flag out to train on every token")
	}

	var row Row
	isText := true
	for i, id := range ids {
		if !attended[i] {
			continue
		}
		if id < 0 || id >= e.tok.Len() {
			return nil, fmt.Errorf(`item %d of "input_ids" is %d, and the tokenizer's ids run from 0 to %d; `+
				"tokenise the data with this model's tokenizer", i+1, id, e.tok.Len()-1)
		}
		isText = isText && (targets[i] || len(row.IDs) == 0)
		row.IDs, row.Targets = append(row.IDs, int32(id)), append(row.Targets, targets[i] || e.options.TrainOnAll)
	}
	e.addRows([]Row{row}, isText, out)
	return used, nil
}

// readMarks returns which of ids a column of labels or a mask selects.
func readMarks(column string, value any, ids []int) ([]bool, error) {
	numbers, err := integers(column, value)
	if err != nil {
		return nil, err
	}
	if len(numbers) != len(ids) {
		return nil, fmt.Errorf(`%q has %d items and "input_ids" %d; it needs one for each token`, column, len(numbers), len(ids))
	}
	marks := make([]bool, len(ids))
	for i, n := range numbers {
		switch {
		case column != "labels" && n != 0 && n != 1:
			return nil, fmt.Errorf("item %d of %q is %d, and a mask holds only 0 and 1", i+1, column, n)
		case column != "labels":
			marks[i] = n == 1
		case n != ids[i] && n != ignoreLabel:
			return nil, fmt.Errorf(`item %d of "labels" is %d, and must be that token's id, %d, or %d; labels are not shifted`,
				i+1, n, ids[i], ignoreLabel)
		default:
			marks[i] = n != ignoreLabel
		}
	}
	return marks, nil
}

// integers reads a list of whole numbers, in which true and false are 1 and 0.
func integers(column string, value any) ([]int, error) {
	list := listIn(value)
	if list == nil {
		return nil, fmt.Errorf("%q is not a list of whole numbers", column)
	}
	numbers := make([]int, len(list))
	for i, item := range list {
		whole := false
		switch item := item.(type) {
		case int:
			numbers[i], whole = item, true
		case float64:
			numbers[i], whole = int(item), item == math.Trunc(item) && math.Abs(item) <= math.MaxInt32
		case bool:
			whole = true
			if item {
				numbers[i] = 1
			}
		}
		if !whole {
			return nil, fmt.Errorf("item %d of %q is not a whole number", i+1, column)
		}
	}
	return numbers, nil
}
