// CommonJS, because only require() finds the packages through NODE_PATH.
const js = require('@eslint/js')
const globals = require('globals')

const markup = ['innerHTML', 'outerHTML', 'insertAdjacentHTML', 'setHTMLUnsafe', 'createContextualFragment', 'srcdoc']

module.exports = [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: 'error', 'prefer-const': 'error' } },
  { files: ['integration/**'], languageOptions: { globals: globals.node } },
  {
    files: ['internal/**'],
    rules: { 'no-restricted-properties': ['error', ...markup.map((property) => ({ property, message: 'Text must stay text: use h().' }))] },
  },
]
