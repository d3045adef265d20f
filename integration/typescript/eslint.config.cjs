// CommonJS, because only require() finds the packages through NODE_PATH.
const js = require('@eslint/js')
const globals = require('globals')
const typescript = require('typescript-eslint')

module.exports = [
  js.configs.recommended,
  ...typescript.configs.strict.map((config) => ({ ...config, files: ['**/*.mts'] })),
  { languageOptions: { globals: globals.node } },
]
