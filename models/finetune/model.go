package finetune

import (
	"github.com/heddle-ml/heddle/jit"
	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/internal/lora"
	"github.com/heddle-ml/heddle/models/internal/pretrained"
)

// A boundModel is a model with its adapter, which may be nil, and the device that runs them.
type boundModel struct {
	dev     *jit.Device
	model   *models.Model
	adapter *models.Adapter

	// These are model and adapter, with the methods that only a training loop needs.
	base *pretrained.Model
	lora *lora.Adapter
}

func boundTo(dev *jit.Device, model *models.Model, adapter *models.Adapter) *boundModel {
	return &boundModel{dev, model, adapter, (*pretrained.Model)(model), (*lora.Adapter)(adapter)}
}

// bind is boundTo for a user's arguments. It fails if the model is closed, or if the adapter does not fit it.
func bind(dev *jit.Device, model *models.Model, adapter *models.Adapter) (*boundModel, error) {
	m := boundTo(dev, model, adapter)
	return m, m.base.Check(m.lora)
}

// vocabulary returns the number of tokens that the model reads and writes under its adapter.
func (m *boundModel) vocabulary() int { return m.base.Vocabulary(m.lora) }

// resultNoun is what messages call a job's result.
func (m *boundModel) resultNoun() string {
	if m.lora.IsFull() {
		return "model"
	}
	return "adapter"
}
